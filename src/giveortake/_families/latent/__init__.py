"""The specifications that the default model and the kernel model try, and what is kept of them."""
