"""Each function in the tables of kernels fits the operator that it stands for."""

CHECK = """
    import inspect, torch
    from dormant import torch_compat
    from dormant.simulation.operators.kernels import CPU_KERNELS

    for name, kernel in CPU_KERNELS.items():
        arguments = torch_compat.schema_of(torch_compat.operator(name)).arguments
        inputs = [each.name for each in arguments if not each.is_out]
        signature = inspect.signature(kernel)
        if "generator" in signature.parameters:  # an operator that draws is always given one
            inputs.append("generator")
        try:
            signature.bind(**dict.fromkeys(inputs))
        except TypeError as error:
            print(name, error)
    print(len(CPU_KERNELS) > 30)
"""


def test_its_parameters_are_those_of_the_schema(project):
    assert project.simulate(CHECK).stdout == "True\n"
