"""The kernels that assign dense rows to their nearest centers, behind one protocol."""
