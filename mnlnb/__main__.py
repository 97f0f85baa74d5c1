from mnlnb.cli import app

app(prog_name="mnlnb")
