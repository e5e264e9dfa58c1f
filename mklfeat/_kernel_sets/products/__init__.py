"""What a certificate asks of the kernels: products with them, their rounding, and a scan."""
