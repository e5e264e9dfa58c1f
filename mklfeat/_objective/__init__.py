"""The paper's ``q(u, s)``: the loss and the penalty. It knows no kernel."""
