"""What the operator wants: parameters, their schema, and scopes."""
