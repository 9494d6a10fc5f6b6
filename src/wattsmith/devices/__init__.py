"""Hardware behind two narrow interfaces: sensors and knobs."""
