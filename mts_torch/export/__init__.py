"""Models in forms that run elsewhere: ONNX, a plain formula, and scikit-learn estimators."""
