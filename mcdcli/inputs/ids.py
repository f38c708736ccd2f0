from mcdcli.inputs.folders import id_of as id_of
from mcdcli.inputs.folders import look_like_pictures as look_like_pictures
from mcdcli.inputs.folders import path_of as path_of
