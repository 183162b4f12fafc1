"""The numbers of TIFF's tags, and of the values that some of them take."""

SUBFILE_TYPE, WIDTH, HEIGHT, BITS, COMPRESSION, PHOTOMETRIC = 254, 256, 257, 258, 259, 262
DESCRIPTION, SAMPLES, X_RESOLUTION, Y_RESOLUTION, COLOR_MAP, SUB_IFDS = 270, 277, 282, 283, 320, 330
EXTRA_SAMPLES, SAMPLE_FORMAT, XMP, PHOTOSHOP, ICC, MAKER_NOTE = 338, 339, 700, 34377, 34675, 37500
DNG_VERSION = 50706

REDUCED, MASK = 1, 4  # bits of the subfile type
WHITE_IS_ZERO, RGB, INDEXED = 0, 2, 3  # photometric interpretations
SENSOR_DATA = (32803, 34892)  # those of a camera's raw data
LOSSY_COMPRESSIONS = (6, 7, 34712, 34892, 50001)  # kinds of JPEG, and WebP
UNSIGNED = 1  # a sample format
