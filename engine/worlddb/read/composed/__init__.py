"""The embeddings of worlds and sessions, composed from what they hold."""
