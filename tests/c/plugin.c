/* A plug-in that loads the model PLUGIN_MODEL while it is itself being loaded. */
#include <devbound.h>
#include <stdlib.h>

devbound_status plugin_status = -1;

__attribute__((constructor)) static void start(void) {
    devbound_program program;
    plugin_status = devbound_init(0, NULL);
    if (plugin_status == DEVBOUND_OK) plugin_status = devbound_load(0, getenv("PLUGIN_MODEL"), NULL, &program);
}
