"""The command line. Only this package prints, exits, or uses Typer and Rich."""
