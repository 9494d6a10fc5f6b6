"""One module or package for each command. They wire the packages below together, and never import each other."""
