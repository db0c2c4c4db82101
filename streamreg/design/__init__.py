"""Turn a batch into numbers: column choice, formulas, categories, weights, missing values."""
