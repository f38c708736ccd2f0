from mcdcli.inputs.encoding.codes import stray_codes as stray_codes
