"""From a float graph and images to a recipe, and the emulator that runs one."""
