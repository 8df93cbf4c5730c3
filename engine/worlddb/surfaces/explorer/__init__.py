"""The web explorer: a page that ships in the package, and the calls that only it makes."""
