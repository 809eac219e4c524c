"""The linear posterior, which the linear, kernel and neural families all rest on."""
