"""The benchmark programs, each in a folder of `programs`, and what runs them."""
