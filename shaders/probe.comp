{# Calibration's smallest kernels. Each does one `kind` of thing, `repeats` times in each iteration. #}
% include "common/prelude.glsl"

void work(int item) {
    % for i in range(chains)
    vec4 a{{ i }} = vec4(float(item)) + vec4(LANES) * {{ i + 1 }}.0;
    % endfor
    % if kind == "arithmetic"
    vec4 b = a0 * 1e-9;
    % elif kind != "shared"
    int at = item;
    % else
    int thread = int(gl_LocalInvocationID.x);
    tile[thread] = a0;
    memoryBarrierShared();
    barrier();
    % endif

    for (int iteration = 0; iteration < iterations; iteration++) {
        % for i in range(repeats)
        % set a = "a%d" % (i % chains)
        % if kind == "arithmetic"
        {{ a }} = {{ a }} * b + b;
        % elif kind != "shared"
        {{ a }} += x_texel(x_base + (at + {{ i }} * gap & mask));
        % else
        {{ a }} += tile[thread / 8 + iteration + {{ 8 * i }} & {{ group - 1 }}];  // as in a tile, neighbours read the same
        % endif
        % endfor
        % if kind == "loads"
        at += {{ repeats }} * gap;
        % elif kind == "chase"
        at += gap + (floatBitsToInt(a0.x) & zero);  // so the next iteration waits for this one
        % endif
    }
    y_store(y_base + (item & {{ results - 1 }}), {{ names("a", range(chains)) | join(" + ") }});
}
