"""Predict a kernel's curves from the instructions in its source."""
