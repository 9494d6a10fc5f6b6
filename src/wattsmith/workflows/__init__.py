"""One file a use: each wires the parts below it together."""
