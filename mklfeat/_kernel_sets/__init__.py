"""The paper's set of kernels, on the training points and at new ones. It knows no loss."""
