"""From a user's table, in any of its three shapes and on either engine, to columns of features."""
