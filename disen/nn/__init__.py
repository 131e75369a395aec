"""Network layers, encoders and regularizers, with hand-written gradients."""
