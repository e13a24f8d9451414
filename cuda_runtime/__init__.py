"""The device: NVRTC, modules, memory and streams. Knows nothing of the compiler."""
