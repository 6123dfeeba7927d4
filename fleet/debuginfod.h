/* `perfd-fleet debuginfod BUILD-ID`: fetches a debug file from $DEBUGINFOD_URLS into the user's
 * cache, and prints its path. It prints nothing if no server has the file. */
#pragma once

int fleet_debuginfod(int argc, char **argv);
