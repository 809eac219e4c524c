"""The command line. It imports the numerical libraries only once a command runs."""
