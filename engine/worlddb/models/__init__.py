"""The models that the engine calls. Nothing here loads one until it is needed."""
