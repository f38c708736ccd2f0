from mcdcli.scoring.request import with_kept_columns as with_kept_columns
