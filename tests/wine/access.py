"""Prints who may open each file that is named, as Windows writes that."""

import ctypes
import sys
from ctypes import byref, c_void_p, c_wchar_p

FILE, DACL, REVISION = 1, 4, 1
security = ctypes.windll.advapi32
for path in sys.argv[1:]:
    descriptor, text = c_void_p(), c_wchar_p()
    unused = [None] * 4
    assert security.GetNamedSecurityInfoW(path, FILE, DACL, *unused, byref(descriptor)) == 0
    to_text = security.ConvertSecurityDescriptorToStringSecurityDescriptorW
    assert to_text(descriptor, REVISION, DACL, byref(text), None)
    print(text.value)
