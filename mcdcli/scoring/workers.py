from mcdcli.scoring.run import load_pipeline as load_pipeline
