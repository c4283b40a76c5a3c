/* While it is being loaded, this plug-in calls the function at the address PLUGIN_CALL, or else loads PLUGIN_MODEL. */
#include <devbound.h>
#include <stdlib.h>

devbound_status plugin_status = -1;

__attribute__((constructor)) static void start(void) {
    const char *address = getenv("PLUGIN_CALL");
    if (address) {
        plugin_status = ((devbound_status (*)(void))strtoull(address, NULL, 10))();
        return;
    }
    devbound_program program;
    plugin_status = devbound_init(0, NULL);
    if (plugin_status == DEVBOUND_OK) plugin_status = devbound_load(0, getenv("PLUGIN_MODEL"), NULL, &program);
}
