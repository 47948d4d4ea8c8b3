"""How results look in the terminal. Each module renders for the module of the same name in `commands`."""
