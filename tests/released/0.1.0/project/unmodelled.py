import ctypes

from gpu import allocate, driver

allocate()
driver.cuModuleLoadData(ctypes.byref(ctypes.c_void_p()), b"")
