"""The sizes past which input is refused."""

MIB = 1 << 20

MAX_FILE_BYTES = 64 * MIB
MAX_FILE_PIXELS = 210_000_000  # the largest phone sensors have 200 million
MAX_MESSAGE_BYTES = MAX_FILE_BYTES + MIB
MAX_IMAGES_PER_REQUEST = 65_536
MAX_FILES_PER_REQUEST = 1_024
MAX_RANKED_CLASSES = 65_536  # in one answer, where each is written out as text
MAX_MODEL_BYTES = 512 * MIB
MAX_CLASSES = 2_000
