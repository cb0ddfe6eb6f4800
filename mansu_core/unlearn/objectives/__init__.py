"""How each family of methods draws its batches and turns them into loss terms."""
