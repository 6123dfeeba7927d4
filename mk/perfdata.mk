# MD5 and SHA-256, for --anonymize.
CLIENT_LIBS += -lmd
