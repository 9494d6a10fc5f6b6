"""The type of each kind of result. Their JSON is public, and docs/reference/results.md is made from them."""
