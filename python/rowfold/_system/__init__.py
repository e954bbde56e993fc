"""What rowfold needs of Python and the operating system. It imports nothing else of rowfold."""
