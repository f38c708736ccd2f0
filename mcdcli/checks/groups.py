from mcdcli.checks.findings import with_unseen_groups as with_unseen_groups
