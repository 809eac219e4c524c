"""What the linear and the kernel family share: both are a linear posterior on some columns."""
