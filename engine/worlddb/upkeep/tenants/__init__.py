"""A server's tenants and tokens: their rows in the ledger, the calls that change them, and what each tenant stores."""
