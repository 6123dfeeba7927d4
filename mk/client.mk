# perfctl's own libraries, and the generator of history that its tests and benchmark use.

CLIENT_LIBS += -lncursesw -ltinfo
