from mcdcli.inputs.encoding.codes import first_gaps as first_gaps
