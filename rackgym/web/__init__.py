"""The web server: a thin layer over the simulators, the policies and the stored results."""
