"""The model file and the ledger of what has been counted."""
