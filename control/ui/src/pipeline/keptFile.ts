// The control plane cannot read a pipeline's rules back, so the browser that has made one keeps its file, without passwords.

function key(pipeline: string): string {
  return `sqlflow.file.${pipeline}`;
}

export function keptFile(pipeline: string): string | null {
  return localStorage.getItem(key(pipeline));
}

export function keepFile(pipeline: string, toml: string): void {
  localStorage.setItem(key(pipeline), toml);
}

export function forgetFile(pipeline: string): void {
  localStorage.removeItem(key(pipeline));
}
