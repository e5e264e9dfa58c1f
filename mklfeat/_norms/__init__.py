"""The norm over the blocks, and the kernel weights that go with it (section 3)."""
