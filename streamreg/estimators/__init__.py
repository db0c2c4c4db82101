"""The scikit-learn classes that join the other rooms."""
