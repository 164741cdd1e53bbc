// The modules that exist only inside a component.

declare module "penstock:plugin/https@0.1.0" {
  export interface Fault {
    code: string;
    message: string;
  }
  export function configure(ca?: string, client?: { cert: string; key: string }): number;
  export function faultOf(request: number): Fault | undefined;
}

declare module "wasi:sockets/*";
