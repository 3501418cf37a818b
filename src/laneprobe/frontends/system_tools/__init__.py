"""The vendors' commands and management libraries, which programs ask for the GPU. They describe the emulated one."""
