- id: dormant
  name: dormant check
  description: Finds early GPU initialisation and hard-coded CUDA, and runs none of the code.
  entry: dormant check --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true # it follows calls from file to file, so one process takes them all
  minimum_pre_commit_version: "2.9.2"
