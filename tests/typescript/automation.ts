// Runs a compiled module as an inline program: node automation.js COMMAND MODULE.
import { LocalWorkspace } from "@pulumi/pulumi/automation";

async function main(command: string, module: string): Promise<void> {
    const program = async () => require(`./${module}`).outputs;
    const stack = await LocalWorkspace.selectStack(
        { projectName: "fleet", stackName: "prod", program },
        { workDir: process.cwd() },
    );
    const commands: Record<string, () => Promise<{ stdout: string }>> = {
        preview: () => stack.preview(),
        unchanged: () => stack.preview({ expectNoChanges: true }),
        up: () => stack.up({ refresh: true }),
    };
    console.log((await commands[command]()).stdout);
}

main(process.argv[2], process.argv[3]).catch((error) => {
    console.log(String(error));
    process.exit(1);
});
