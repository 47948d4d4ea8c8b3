"""How the results of the commands look in the terminal."""
